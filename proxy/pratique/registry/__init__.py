"""Is it pinned?"""
