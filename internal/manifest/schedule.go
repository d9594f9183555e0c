package manifest

import (
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
)

// Schedule gives a CronJob's times. Without a time zone it uses that of its argument.
type Schedule interface {
	// Next returns the first time after another, or zero if there is none within five years.
	Next(after time.Time) time.Time
}

// readSchedule sets the object's schedule. It reads the time zone here because the core does no I/O.
func (c *checker) readSchedule(spec *batchv1.CronJobSpec) {
	if strings.Contains(spec.Schedule, "TZ") {
		c.errorf("spec.schedule", "must not have TZ or CRON_TZ; use spec.timeZone")
		return
	}
	schedule, err := cron.ParseStandard(spec.Schedule)
	if spec.Schedule == "" {
		c.errorf("spec.schedule", "required")
	} else if err != nil {
		c.errorf("spec.schedule", `%s is not a schedule such as "*/5 * * * *" or @hourly: %s`, c.quote(spec.Schedule), shorten(err.Error()))
	}
	c.object.Schedule = schedule
	if spec.TimeZone == nil {
		return
	}
	zone, err := time.LoadLocation(*spec.TimeZone)
	if err != nil || *spec.TimeZone == "" || strings.EqualFold(*spec.TimeZone, "Local") {
		c.errorf("spec.timeZone", "%s is not a time zone such as Europe/Paris or UTC", c.quote(*spec.TimeZone))
	} else if calendar, ok := schedule.(*cron.SpecSchedule); ok {
		calendar.Location = zone
	}
}
