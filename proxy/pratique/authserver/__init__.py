"""The pages at which a person signs in with a browser, and what they share with the console."""
