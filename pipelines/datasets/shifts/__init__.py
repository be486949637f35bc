"""Stand-ins for shifted photos: held-out images, and corrupted or translated copies."""
