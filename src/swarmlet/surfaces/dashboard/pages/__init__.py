"""One module for each section of the dashboard. Each defines `routes`."""
