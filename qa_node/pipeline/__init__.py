"""From one study to one Assessment."""
