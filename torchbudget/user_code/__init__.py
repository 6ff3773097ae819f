"""Users' own classes and functions: finding them, checking them, and telling when they change."""
