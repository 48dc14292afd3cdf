"""The frozen records that make up a report. Their field names are the JSON contract."""
