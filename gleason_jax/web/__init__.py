"""What pages and servers share: guards, accounts, sessions, errors and styles."""
