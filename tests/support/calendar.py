"""A schedule that never ticks during a test, as `@yearly` does at New Year."""

from datetime import UTC, datetime

FAR_MONTH = (datetime.now(UTC).month + 5) % 12 + 1
YEARLY = f"0 0 1 {FAR_MONTH} *"
