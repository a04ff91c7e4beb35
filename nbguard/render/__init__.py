"""Reports as HTML and as Markdown. Nothing is imported here: matplotlib and jinja2 load when a report is drawn."""
