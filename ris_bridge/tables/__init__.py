"""Tables as a RIS or a spreadsheet saves them."""
