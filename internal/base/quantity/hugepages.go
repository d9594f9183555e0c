package quantity

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// HugePages returns the bytes of huge pages in a list, by page size.
func HugePages(list v1.ResourceList) map[int64]int64 {
	pages := map[int64]int64{}
	for name, bytes := range list {
		if size, ok := strings.CutPrefix(string(name), v1.ResourceHugePagesPrefix); ok && PageSize(size) > 0 {
			pages[PageSize(size)] = Add(pages[PageSize(size)], Value(&bytes))
		}
	}
	return pages
}

// PageSize parses a size such as 2Mi, or returns zero.
func PageSize(text string) int64 {
	size, _ := resource.ParseQuantity(text)
	return Value(&size)
}
