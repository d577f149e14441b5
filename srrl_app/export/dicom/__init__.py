"""Export an exam as a SEG, Structured Reports, an Encapsulated PDF and key images."""
