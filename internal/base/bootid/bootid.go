// Package bootid tells one boot of the machine from another.
package bootid

// Read returns an ID that stays the same until the machine restarts.
func Read() (string, error) { return read() }
