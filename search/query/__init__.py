"""SQL over the records of one sweep or several. It needs neither Ray nor torch."""
