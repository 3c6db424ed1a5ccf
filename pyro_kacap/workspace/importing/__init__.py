"""What comes in: tables, folders, lessons in style, and other people's archives."""
