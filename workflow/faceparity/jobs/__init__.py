"""What each job takes, what runs again, and the jobs themselves."""
