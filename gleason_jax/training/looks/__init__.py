"""The larger steps of the augmentation. They work on planes of color, `[3, sheets, height, width]`."""
