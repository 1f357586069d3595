"""The upstream side: clearances, translated to each era and transport."""
