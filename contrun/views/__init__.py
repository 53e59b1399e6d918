"""Ways to look at runs without changing them: `ps`, `top`, reports, profiles and notifications."""
