"""GitHub: tasks from its webhook, and pull requests and comments through its REST API."""
