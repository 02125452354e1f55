package io.partwise;

import java.time.DateTimeException;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.temporal.Temporal;

/** Dates and times in ISO 8601. One without an offset is on the clocks of the job's time zone. */
final class Times {
  private static final int DATE_LENGTH = "2024-05-31".length();

  private Times() {}

  /** A LocalDateTime, or an OffsetDateTime if the text has an offset. */
  static Temporal asWritten(String text) {
    if (text.length() == DATE_LENGTH) {
      return LocalDate.parse(text).atStartOfDay();
    }
    // SQLite has a space in the place of the T.
    String iso = text.replace(' ', 'T');
    boolean hasOffset =
        iso.endsWith("Z") || iso.contains("+") || iso.lastIndexOf('-') > DATE_LENGTH;
    return hasOffset ? OffsetDateTime.parse(iso) : LocalDateTime.parse(iso);
  }

  static LocalDate date(String text) {
    if (asWritten(text) instanceof LocalDateTime time && time.toLocalTime().equals(LocalTime.MIN)) {
      return time.toLocalDate();
    }
    throw new DateTimeException("it has a time of day");
  }

  static LocalDateTime local(String text, ZoneId zone) {
    Temporal time = asWritten(text);
    return time instanceof OffsetDateTime exact
        ? LocalDateTime.ofInstant(exact.toInstant(), zone)
        : (LocalDateTime) time;
  }

  static Instant instant(String text, ZoneId zone) {
    Temporal time = asWritten(text);
    return time instanceof OffsetDateTime exact
        ? exact.toInstant()
        : ((LocalDateTime) time).atZone(zone).toInstant();
  }

  /** Always with its seconds. */
  static String print(LocalTime time) {
    return time.getSecond() == 0 && time.getNano() == 0 ? time + ":00" : time.toString();
  }

  /** With a space, as the databases spell it, since SQLite keeps the very text. */
  static String print(LocalDateTime time) {
    return time.toLocalDate() + " " + print(time.toLocalTime());
  }

  static String print(Instant time) {
    return print(LocalDateTime.ofInstant(time, ZoneOffset.UTC)) + "+00:00";
  }
}
