package peer;

import java.math.BigDecimal;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.Map;
import javax.sql.DataSource;
import org.springframework.batch.core.configuration.annotation.StepScope;
import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.database.JdbcPagingItemReader;
import org.springframework.batch.infrastructure.item.database.Order;
import org.springframework.batch.infrastructure.item.database.builder.JdbcBatchItemWriterBuilder;
import org.springframework.batch.infrastructure.item.database.builder.JdbcPagingItemReaderBuilder;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.jdbc.DataSourceBuilder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.transaction.PlatformTransactionManager;

/** Copies member to another database. A restart goes on after the last key that committed. */
@Configuration
@Profile("copy")
class CopyJob {
  record Member(
      long id,
      String name,
      String email,
      BigDecimal balance,
      LocalDate birthDate,
      OffsetDateTime joinedAt,
      boolean active,
      String profile) {}

  private final DataSource source;
  private final int chunk;

  CopyJob(@Value("${source}") String url, @Value("${chunk}") int chunk) {
    // Without the threshold, the first five pages of each connection would come as text.
    this.source = DataSourceBuilder.create().url(url + "&prepareThreshold=-1").build();
    this.chunk = chunk;
  }

  @Bean
  @StepScope
  JdbcPagingItemReader<Member> reader(
      @Value("#{stepExecutionContext['first']}") long first,
      @Value("#{stepExecutionContext['last']}") long last)
      throws Exception {
    return new JdbcPagingItemReaderBuilder<Member>()
        .name("members")
        .dataSource(source)
        .selectClause("id, name, email, balance, birth_date, joined_at, active, profile")
        .fromClause("member")
        .whereClause("id BETWEEN :first AND :last")
        .parameterValues(Map.of("first", first, "last", last))
        .sortKeys(Map.of("id", Order.ASCENDING))
        .pageSize(chunk)
        .rowMapper(CopyJob::read)
        .build();
  }

  private static Member read(ResultSet row, int number) throws SQLException {
    return new Member(
        row.getLong(1),
        row.getString(2),
        row.getString(3),
        row.getBigDecimal(4),
        row.getObject(5, LocalDate.class),
        row.getObject(6, OffsetDateTime.class),
        row.getBoolean(7),
        row.getString(8));
  }

  private static void bind(Member member, PreparedStatement insert) throws SQLException {
    insert.setLong(1, member.id());
    insert.setString(2, member.name());
    insert.setString(3, member.email());
    insert.setBigDecimal(4, member.balance());
    insert.setObject(5, member.birthDate());
    insert.setObject(6, member.joinedAt());
    insert.setBoolean(7, member.active());
    insert.setString(8, member.profile());
  }

  @Bean
  Job job(
      JobRepository repository,
      PlatformTransactionManager transactions,
      Partitions partitions,
      JdbcPagingItemReader<Member> reader,
      DataSource target) {
    Step copy =
        new StepBuilder("copy", repository)
            .<Member, Member>chunk(chunk)
            .transactionManager(transactions)
            .reader(reader)
            .writer(
                new JdbcBatchItemWriterBuilder<Member>()
                    .dataSource(target)
                    .sql("INSERT INTO member VALUES (?, ?, ?, ?, ?, ?, ?, CAST(? AS jsonb))")
                    .itemPreparedStatementSetter(CopyJob::bind)
                    .build())
            .build();
    return new JobBuilder("copy", repository)
        .start(partitions.of(copy, Partitions.byId(source, "member")))
        .build();
  }
}
