"""How a report is gathered from the core, and its three forms: text, JSON and a page."""
