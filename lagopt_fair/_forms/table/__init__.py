"""The table form: the table's own columns, with as few cells changed as the limits allow."""
