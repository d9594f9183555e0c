package dataplane_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/app/dataplane"
)

func TestParsePublications(t *testing.T) {
	for flags, want := range map[string]string{
		"8080:80":                        "--publish 8080:80: want [ADDRESS:]HOST_PORT:[NAMESPACE/]SERVICE:PORT, such as 8080:web:80",
		"0:web:80":                       `--publish 0:web:80: the host port "0" is not a number from 1 to 65535`,
		"localhost:80:web:80":            `--publish localhost:80:web:80: "localhost" is not an IP address`,
		"80:a:80 127.0.0.1:80:b:80":      "--publish 127.0.0.1:80:b:80: 127.0.0.1:80 is also published by 80:a:80",
		"80:a:http [0::1]:80:other/b:81": "[{80:a:http 127.0.0.1:80 ns/a http} {[0::1]:80:other/b:81 [::1]:80 other/b 81}]",
	} {
		publications, err := dataplane.ParsePublications(strings.Fields(flags), "ns")
		got := fmt.Sprint(publications)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", flags, got, want)
		}
	}
}
