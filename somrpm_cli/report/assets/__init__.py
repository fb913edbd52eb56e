"""Templates, style and scripts. Being a package puts them in the wheel."""
