"""Reading what a sweep has stored: tables, rankings and single runs."""
