"""Projects, their secrets, and the settings of users."""
