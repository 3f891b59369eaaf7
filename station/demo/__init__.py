"""The whole chain on one machine: a synthetic pond, a station, a broker and the centre."""
