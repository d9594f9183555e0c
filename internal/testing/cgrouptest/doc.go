// Package cgrouptest lets tests put plain files in the place of the kernel's.
package cgrouptest
