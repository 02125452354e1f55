package io.partwise;

import java.time.DateTimeException;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;

/** Dates and times in ISO 8601. One without an offset is on the clocks of the job's time zone. */
final class Times {
  /** How Partwise spells a time in full, with 0 for any digit. */
  private static final String USUAL = "0000-00-00T00:00:00.000000";

  private static final String UTC = "+00:00";
  private static final int DATE_END = 10;
  private static final int SECONDS_END = 19;

  private Times() {}

  private static boolean isUsual(String text, int end) {
    if (end != DATE_END && end != SECONDS_END && end != USUAL.length()) {
      return false;
    }
    for (int at = 0; at < end; at++) {
      char letter = text.charAt(at);
      if (USUAL.charAt(at) != (letter >= '0' && letter <= '9' ? '0' : letter)) {
        return false;
      }
    }
    return true;
  }

  /** Zero for a field beyond the end. */
  private static int field(String text, int from, int to, int end) {
    int number = 0;
    for (int at = from; at < to && to <= end; at++) {
      number = number * 10 + text.charAt(at) - '0';
    }
    return number;
  }

  /** A LocalDateTime, or an OffsetDateTime if the text has an offset. */
  static Temporal asWritten(String text) {
    boolean isInUtc = text.endsWith(UTC);
    int end = text.length() - (isInUtc ? UTC.length() : 0);
    // The JDK's own parser would take more time than all the rest of a row.
    if (isUsual(text, end)) {
      LocalDateTime time =
          LocalDateTime.of(
              field(text, 0, 4, end),
              field(text, 5, 7, end),
              field(text, 8, 10, end),
              field(text, 11, 13, end),
              field(text, 14, 16, end),
              field(text, 17, 19, end),
              field(text, 20, 26, end) * 1000);
      return isInUtc ? time.atOffset(ZoneOffset.UTC) : time;
    }
    // SQLite has a space in the place of the T.
    String iso = text.replace(' ', 'T');
    boolean hasOffset = iso.endsWith("Z") || iso.contains("+") || iso.lastIndexOf('-') > DATE_END;
    return hasOffset ? OffsetDateTime.parse(iso) : LocalDateTime.parse(iso);
  }

  static LocalDate date(String text) {
    if (asWritten(text) instanceof LocalDateTime time && time.toLocalTime().equals(LocalTime.MIN)) {
      return time.toLocalDate();
    }
    throw new DateTimeException("it has a time of day");
  }

  /** In an hour that the clocks repeat, a local time stands for the first pass alone. */
  static LocalDateTime local(String text, ZoneId zone) {
    Temporal time = asWritten(text);
    if (!(time instanceof OffsetDateTime exact)) {
      return (LocalDateTime) time;
    }
    ZonedDateTime zoned = exact.atZoneSameInstant(zone);
    if (!zoned.equals(zoned.withEarlierOffsetAtOverlap())) {
      throw new DateTimeException("the clocks show this time twice");
    }
    return zoned.toLocalDateTime();
  }

  static Instant instant(String text, ZoneId zone) {
    Temporal time = asWritten(text);
    if (time instanceof OffsetDateTime exact) {
      return exact.toInstant();
    }
    ZonedDateTime zoned = ((LocalDateTime) time).atZone(zone);
    if (!zoned.toLocalDateTime().equals(time)) {
      throw new DateTimeException("the clocks skip this time");
    }
    return zoned.toInstant();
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
    return print(LocalDateTime.ofInstant(time, ZoneOffset.UTC)) + UTC;
  }
}
