"""What any controller needs: its process, its database, its share of the machine, and a cluster to run on."""
