"""A cluster's life: bringing it up, using it, stopping it and taking it down."""
