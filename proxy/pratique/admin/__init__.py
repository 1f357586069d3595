"""What people see in a browser, and the management API: HTTP and pages only."""
