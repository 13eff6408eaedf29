"""The local web server of `qa-node review`. The page that it serves is in qa_node/reports/page."""
