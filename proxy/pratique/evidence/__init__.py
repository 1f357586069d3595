"""The hash-chained record of refusals, intents, receipts and management acts."""
