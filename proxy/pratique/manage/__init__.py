"""What people do. These functions print nothing and return values, for the command line and the console alike."""
