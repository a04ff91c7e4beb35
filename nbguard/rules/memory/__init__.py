"""What fills a GPU when it runs out of memory."""
