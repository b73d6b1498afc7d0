"""Pure estimates of log Z and other scores."""
