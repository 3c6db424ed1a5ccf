"""The inside of an xlsx workbook, by ECMA-376.

openpyxl makes an object of every cell up to a row's last, undoes the format's escapes only in part, and on saving
drops what it does not know. So the parts' XML is read and edited here.
"""
