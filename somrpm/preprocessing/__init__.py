"""Band cleaning, masks and preprocessing."""
