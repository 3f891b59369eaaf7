"""The words that all parts share: records, labels, sites, nights, ranges and topics."""
