"""The operator's web pages. They call operations and render the results, and are imported on the first request."""
