"""Who is it: the caller behind a request, and where requests may come from."""
