"""What the webhook and the controller share as long-running processes."""
