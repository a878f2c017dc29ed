"""An HTTP server with LibreTranslate's protocol, whose depth and beam can follow its load."""
