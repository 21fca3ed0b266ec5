"""See and set how many sandboxes users and projects may have, and what they may spend.

Example:
  sandboxd quota set --user ada --sandboxes 8 --monthly-usd 500
"""
