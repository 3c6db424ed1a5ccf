"""What a workspace stores: its database, its versions' folders, feedback and kept captions."""
