"""What pages and servers share: guards and styles."""
