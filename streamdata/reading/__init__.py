"""The one reader: from requests for rows to bytes, checked, and from bytes to rows."""
