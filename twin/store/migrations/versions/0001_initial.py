"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TIME = sa.DateTime(timezone=True)
ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "assets",
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("series_number", sa.BigInteger(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("first_seen", TIME, nullable=False),
        sa.Column("last_seen", TIME, nullable=False),
        sa.Column("observed_at", TIME, nullable=False),
        sa.Column("intervals", sa.JSON(), nullable=False),
        sa.Column("stale_at", TIME),
        sa.Column("waiting_since", TIME),
        sa.Column("forecast_id", sa.BigInteger()),
        sa.Column("forecast_series_number", sa.BigInteger()),
        sa.Column("forecast_step", sa.BigInteger()),
        sa.Column("sigma_max", sa.Double()),
        sa.Column("jump_probability", sa.Double()),
        sa.Column("severity_rank", sa.Integer(), nullable=False),
        sa.Column("unseen_alarms", sa.Integer(), nullable=False),
        sa.Column("snapshot_count", sa.BigInteger(), nullable=False),
        sa.Column("forecast_count", sa.BigInteger(), nullable=False),
        sa.Column("waiting_count", sa.BigInteger(), nullable=False),
        sa.Column("map_bytes", sa.BigInteger(), nullable=False),
        sa.Column("scored_count", sa.BigInteger(), nullable=False),
        sa.Column("error_sum", sa.Double(), nullable=False),
        sa.Column("persistence_error_sum", sa.Double(), nullable=False),
        sa.Column("sigma_warning", sa.Double()),
        sa.Column("sigma_critical", sa.Double()),
        sa.Column("growth_warning", sa.Double()),
        sa.Column("growth_critical", sa.Double()),
        sa.Column("stale_after", sa.Double()),
        sa.PrimaryKeyConstraint("asset", name=op.f("assets_key")),
    )
    op.create_index("assets_by_stale_at", "assets", ["stale_at"])
    op.create_index(
        "assets_by_turn",
        "assets",
        ["waiting_since"],
        sqlite_where=sa.text("waiting_since IS NOT NULL"),
        postgresql_where=sa.text("waiting_since IS NOT NULL"),
    )
    op.create_table(
        "daemon",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("members", sa.Integer(), nullable=False),
        sa.Column("horizon", sa.Integer(), nullable=False),
        sa.Column("thresholds", sa.JSON(), nullable=False),
        sa.Column("status", sa.JSON()),
        sa.Column("heartbeat_at", TIME),
        sa.Column("online_at", TIME),
        sa.PrimaryKeyConstraint("id", name=op.f("daemon_key")),
    )
    op.create_table(
        "outbox",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.Column("retain", sa.Boolean(), nullable=False),
        sa.Column("alert_id", sa.Text()),
        sa.Column("retry_at", TIME),
        sa.PrimaryKeyConstraint("id", name=op.f("outbox_key")),
    )
    op.create_index(
        "outbox_denied",
        "outbox",
        ["retry_at"],
        sqlite_where=sa.text("retry_at IS NOT NULL"),
        postgresql_where=sa.text("retry_at IS NOT NULL"),
    )
    op.create_table(
        "rejections",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("series", sa.Text()),
        sa.Column("step", sa.BigInteger()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("rejections_key")),
    )
    op.create_table(
        "alarms",
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("threshold", sa.Double()),
        sa.Column("hotspots", sa.JSON(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("observed_at", TIME, nullable=False),
        sa.Column("worst", sa.Text(), nullable=False),
        sa.Column("raised_at", TIME, nullable=False),
        sa.Column("changed_at", TIME, nullable=False),
        sa.Column("acknowledged_at", TIME),
        sa.Column("shelved_until", TIME),
        sa.Column("acknowledged_by", sa.Text()),
        sa.Column("note", sa.Text()),
        sa.Column("shelved_by", sa.Text()),
        sa.Column("shelved_reason", sa.Text()),
        sa.Column("calm_steps", sa.Integer(), nullable=False),
        sa.Column("silent", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("alarms_asset_reference")),
        sa.PrimaryKeyConstraint("asset", "kind", name=op.f("alarms_key")),
    )
    op.create_index("alarms_by_shelved_until", "alarms", ["shelved_until"])
    op.create_table(
        "alerts",
        sa.Column("number", ROW_ID, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("threshold", sa.Double()),
        sa.Column("hotspots", sa.JSON(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("observed_at", TIME, nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("note", sa.Text()),
        sa.Column("suppressed", sa.Boolean(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("sent_at", TIME),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("alerts_asset_reference")),
        sa.PrimaryKeyConstraint("number", name=op.f("alerts_key")),
    )
    op.create_index("alerts_by_asset", "alerts", ["asset", "number"])
    op.create_index("alerts_by_id", "alerts", ["id"], unique=True)
    op.create_index("alerts_by_sent_at", "alerts", ["sent_at"])
    op.create_index("alerts_by_severity", "alerts", ["severity", "number"])
    op.create_index("alerts_by_time", "alerts", ["created_at"])
    op.create_table(
        "claims",
        sa.Column("asset", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("claims_asset_reference")),
        sa.PrimaryKeyConstraint("asset", name=op.f("claims_key")),
    )
    op.create_table(
        "forecasts",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("sigma_max", sa.Double(), nullable=False),
        sa.Column("jump_probability", sa.Double(), nullable=False),
        sa.Column("severity", sa.Text()),
        sa.Column("hotspots", sa.JSON(), nullable=False),
        sa.Column("observed_at", TIME, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("backend", sa.Text(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("snapshot_id", sa.BigInteger(), nullable=False),
        sa.Column("members", sa.Integer(), nullable=False),
        sa.Column("horizon", sa.Integer(), nullable=False),
        sa.Column("loading", sa.Text()),
        sa.Column("input_steps", sa.JSON(), nullable=False),
        sa.Column("interpolated", sa.Boolean(), nullable=False),
        sa.Column("late", sa.Boolean(), nullable=False),
        sa.Column("largest_rise", sa.Double(), nullable=False),
        sa.Column("noise", sa.Double(), nullable=False),
        sa.Column("cracked_share", sa.Double(), nullable=False),
        sa.Column("healing", sa.Double(), nullable=False),
        sa.Column("surprise", sa.Double()),
        sa.Column("surprise_spots", sa.JSON(), nullable=False),
        sa.Column("error", sa.Double()),
        sa.Column("persistence_error", sa.Double()),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("forecasts_asset_reference")),
        sa.PrimaryKeyConstraint("id", name=op.f("forecasts_key")),
    )
    op.create_index("forecasts_by_asset_and_time", "forecasts", ["asset", "observed_at"])
    op.create_index("forecasts_by_identity", "forecasts", ["asset", "series", "step"], unique=True)
    op.create_index(
        "forecasts_by_severity",
        "forecasts",
        ["severity", "observed_at"],
        sqlite_where=sa.text("severity IS NOT NULL"),
        postgresql_where=sa.text("severity IS NOT NULL"),
    )
    op.create_index("forecasts_by_time", "forecasts", ["observed_at"])
    op.create_table(
        "series",
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("series_asset_reference")),
        sa.PrimaryKeyConstraint("asset", "series", name=op.f("series_key")),
    )
    op.create_table(
        "snapshots",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("observed_at", TIME, nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.Column("loading", sa.Text()),
        sa.Column("height", sa.Integer(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("series_number", sa.BigInteger(), nullable=False),
        sa.Column("map_bytes", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("kept", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("snapshots_asset_reference")),
        sa.PrimaryKeyConstraint("id", name=op.f("snapshots_key")),
    )
    op.create_index("snapshots_by_identity", "snapshots", ["asset", "series", "step"], unique=True)
    op.create_index("snapshots_by_kept", "snapshots", ["kept", "id"])
    op.create_index(
        "snapshots_failed",
        "snapshots",
        ["asset"],
        sqlite_where=sa.text("status = 'failed'"),
        postgresql_where=sa.text("status = 'failed'"),
    )
    op.create_index(
        "snapshots_waiting",
        "snapshots",
        ["asset", "series_number", "step"],
        sqlite_where=sa.text("status = 'waiting'"),
        postgresql_where=sa.text("status = 'waiting'"),
    )
    op.create_table(
        "threshold_changes",
        sa.Column("id", ROW_ID, nullable=False),
        sa.Column("asset", sa.Text(), nullable=False),
        sa.Column("sigma_warning", sa.Double()),
        sa.Column("sigma_critical", sa.Double()),
        sa.Column("growth_warning", sa.Double()),
        sa.Column("growth_critical", sa.Double()),
        sa.Column("stale_after", sa.Double()),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("changed_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["asset"], ["assets.asset"], name=op.f("threshold_changes_asset_reference")),
        sa.PrimaryKeyConstraint("id", name=op.f("threshold_changes_key")),
    )
    op.create_table(
        "forecast_maps",
        sa.Column("forecast_id", ROW_ID, nullable=False),
        sa.Column("mean_rise", sa.LargeBinary(), nullable=False),
        sa.Column("sigma", sa.LargeBinary(), nullable=False),
        sa.Column("jumps", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["forecast_id"],
            ["forecasts.id"],
            name=op.f("forecast_maps_forecast_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("forecast_id", name=op.f("forecast_maps_key")),
    )
    op.create_table(
        "snapshot_fields",
        sa.Column("snapshot_id", ROW_ID, nullable=False),
        sa.Column("phi", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["snapshot_id"],
            ["snapshots.id"],
            name=op.f("snapshot_fields_snapshot_id_reference"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("snapshot_id", name=op.f("snapshot_fields_key")),
    )
