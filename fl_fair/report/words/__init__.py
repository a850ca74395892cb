"""Every sentence of a report, made from facts. Nothing here draws, prints or decides."""
