"""From records to findings. Nothing here reads memory."""
