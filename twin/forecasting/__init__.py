"""From five frames on the sender's grid to an ensemble forecast on the same grid."""
